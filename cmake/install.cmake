# `cmake --install`, and the .deb that `cpack` makes of it. The component `program` is what a
# container needs, `cuda` adds the GPU, and `debian` is for the .deb alone.

install(TARGETS convd DESTINATION bin COMPONENT program)
install(PROGRAMS deploy/convd-publish DESTINATION bin COMPONENT program)
install(DIRECTORY config/ DESTINATION share/convd COMPONENT program
        PATTERN "*.py" EXCLUDE PATTERN "*.md" EXCLUDE PATTERN __pycache__ EXCLUDE)
if(TARGET convd_cuda)
  install(TARGETS convd_cuda DESTINATION lib/convd COMPONENT cuda) # where convd looks: ../lib/convd
endif()
if(CONVD_CUDA AND CONVD_CUDA_CARDS STREQUAL "auto")
  install(CODE [[message(WARNING "This package serves only on the CPU and on the kinds of GPU that "
                                 "this machine has. For any GPU, build with -DCONVD_CUDA_CARDS=all.")]]
          COMPONENT debian EXCLUDE_FROM_ALL)
endif()

add_custom_command(OUTPUT convd.1.gz convd.bash
  COMMAND convd --describe manual > convd.1
  COMMAND gzip -9nf convd.1
  COMMAND convd --describe completion > convd.bash
  DEPENDS convd)
add_custom_target(manual ALL DEPENDS convd.1.gz convd.bash)
install(FILES ${PROJECT_BINARY_DIR}/convd.1.gz DESTINATION share/man/man1)
install(FILES ${PROJECT_BINARY_DIR}/convd.bash DESTINATION share/bash-completion/completions
        RENAME convd)
install(FILES deploy/systemd/convd.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME convd.conf)
install(FILES README.md DESTINATION share/doc/convd)
install(DIRECTORY docs proto DESTINATION share/doc/convd)
install(DIRECTORY deploy/grafana deploy/haproxy deploy/kubernetes deploy/prometheus
        DESTINATION share/doc/convd/deploy)
install(FILES deploy/debian/convd.json DESTINATION /etc/convd COMPONENT debian EXCLUDE_FROM_ALL)

file(STRINGS src/base/version.h version_line REGEX "define CVD_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" CPACK_PACKAGE_VERSION "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/base/version.h)
set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
    "${PROJECT_BINARY_DIR};convd;ALL;/;${PROJECT_BINARY_DIR};convd;debian;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The convd project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference daemon for convolutional networks")
set(CPACK_PACKAGE_DESCRIPTION "convd races its convolution algorithms once per layer on a GPU or
CPU, keeps the winners in SQLite, and answers KServe v2 requests over HTTP and gRPC.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(name conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/${name})
endforeach()
include(CPack)
