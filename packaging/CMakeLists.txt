# What `cmake --install` installs, and the Debian package of it.
include(CMakePackageConfigHelpers)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cld)
set(units ${PROJECT_SOURCE_DIR}/systemd)

install(TARGETS cld cldctl)
install(TARGETS cld_client cld_onnx cld_train EXPORT cld
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/include/ TYPE INCLUDE)
set_target_properties(cld_client PROPERTIES EXPORT_NAME cld)
set_target_properties(cld_onnx PROPERTIES EXPORT_NAME onnx)
set_target_properties(cld_train PROPERTIES EXPORT_NAME train)
install(EXPORT cld NAMESPACE cld:: FILE cldConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(cldConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cldConfigVersion.cmake DESTINATION ${cmake_folder})

# Fills in a template NAME.in, and installs it as NAME.
function(cld_install_template template folder)
  cmake_path(GET template STEM LAST_ONLY name)
  configure_file(${template} ${CMAKE_CURRENT_BINARY_DIR}/filled/${folder}/${name} @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/filled/${folder}/${name} DESTINATION ${folder})
endfunction()

cld_install_template(cld.pc.in ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
cld_install_template(cld-onnx.pc.in ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
cld_install_template(cld-train.pc.in ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
cld_install_template(${units}/cld.service.in lib/systemd/system)
cld_install_template(${units}/user/cld.service.in lib/systemd/user)
install(FILES ${units}/cld.socket ${units}/cld-llm.service DESTINATION lib/systemd/system)
install(FILES ${units}/user/cld.socket DESTINATION lib/systemd/user)
install(FILES ${units}/cld.sysusers DESTINATION lib/sysusers.d RENAME cld.conf)

# An administrator's own file is left as it is.
install(CODE "
  if(NOT EXISTS \"\$ENV{DESTDIR}/etc/cld/cld.ini\")
    file(INSTALL \"${units}/cld.ini\" DESTINATION /etc/cld)
  endif()")

install(FILES cld.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES cldctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
set(completions ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES completion.bash DESTINATION ${completions} RENAME cld)
install(FILES completion.bash DESTINATION ${completions} RENAME cldctl)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The cld developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "compute daemon that shares OpenCL devices among processes")
set(CPACK_PACKAGE_DESCRIPTION "cld runs tensor graphs and ONNX models for thin clients.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA CONFIGURE_DEPENDS debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
