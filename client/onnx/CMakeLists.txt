cld_add_library(cld_onnx cld-onnx ${CMAKE_CURRENT_SOURCE_DIR})
cld_add_schema(cld_onnx onnx)
target_link_libraries(cld_onnx PRIVATE cld_client)
set_target_properties(cld_onnx PROPERTIES INTERFACE_LINK_LIBRARIES cld_client)
