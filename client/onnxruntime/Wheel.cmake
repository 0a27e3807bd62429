# What the provider's wheel carries beside its Python files. The root project includes this in
# place of the daemon.
set_property(TARGET cld_tls PROPERTY VERSION) # A wheel holds no links.
install(TARGETS onnxruntime_ep_cld cld_tls LIBRARY DESTINATION onnxruntime_ep_cld/lib NAMELINK_SKIP)
install(FILES ${PROJECT_SOURCE_DIR}/client/onnxruntime/cld-exec.pth DESTINATION .)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
