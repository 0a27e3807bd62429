cld_add_library(cld_train cld-train ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cld_train PRIVATE cld_onnx PkgConfig::CJSON m)
set_target_properties(cld_train PROPERTIES INTERFACE_LINK_LIBRARIES cld_onnx)
