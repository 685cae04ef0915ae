pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

# unit/ROOM/NAME_test.c becomes the program ROOM_NAME_test. The other files of its folder are its
# helpers, and it links that room and the libraries named here.
function(add_unit_tests room)
  file(GLOB tests CONFIGURE_DEPENDS unit/${room}/*_test.c)
  file(GLOB_RECURSE helpers CONFIGURE_DEPENDS unit/${room}/*.c)
  list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
  add_library(${room}_testing STATIC unit/runner.c ${helpers})
  target_include_directories(${room}_testing PUBLIC unit)
  target_compile_definitions(${room}_testing PUBLIC CVD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Check's macros trip these two.
  target_compile_options(${room}_testing PUBLIC -Wno-conversion -Wno-pedantic)
  target_link_libraries(${room}_testing PUBLIC ${room} ${ARGN} PkgConfig::CHECK)
  foreach(source ${tests})
    get_filename_component(stem ${source} NAME_WE)
    add_executable(${room}_${stem} ${source})
    target_link_libraries(${room}_${stem} PRIVATE ${room}_testing)
    add_test(NAME ${room}_${stem} COMMAND ${room}_${stem})
    set_tests_properties(${room}_${stem} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

add_unit_tests(base)
add_unit_tests(graph)
add_unit_tests(formats)
add_unit_tests(backend cpu cuda_host)
add_unit_tests(cpu)
add_unit_tests(tune cpu cuda_host)
add_unit_tests(engine cpu)
add_unit_tests(calibrate)
add_unit_tests(server cpu)
add_unit_tests(cli)
add_unit_tests(cuda_host backend_testing)

add_subdirectory(fuzz)

foreach(isa portable avx2) # backend_algorithms_test itself takes the widest set at hand
  add_test(NAME ${isa}_algorithms_test COMMAND backend_algorithms_test ${isa})
  set_tests_properties(${isa}_algorithms_test PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
add_test(NAME cuda_algorithms_test COMMAND backend_algorithms_test cuda)
set_tests_properties(cuda_algorithms_test PROPERTIES SKIP_RETURN_CODE 77
  ENVIRONMENT ASAN_OPTIONS=protect_shadow_gap=0) # the driver maps memory there

add_library(fake_gpu MODULE e2e/fake_gpu.c)
target_link_libraries(fake_gpu PRIVATE cpu)

add_library(exact_gpu MODULE e2e/exact_gpu.c)
target_link_libraries(exact_gpu PRIVATE backend_testing)

add_executable(replay e2e/replay.c)
target_link_libraries(replay PRIVATE cli)

if(TARGET convd_cuda)
  get_filename_component(toolkit ${CMAKE_CUDA_COMPILER}/../.. ABSOLUTE)
  find_path(CUPTI_HEADERS cupti.h HINTS ${toolkit}/include ${toolkit}/extras/CUPTI/include)
  find_library(CUPTI cupti HINTS ${toolkit}/lib64 ${toolkit}/extras/CUPTI/lib64)
  if(CUPTI AND CUPTI_HEADERS)
    add_library(allocation_spy MODULE e2e/allocation_spy.c)
    target_include_directories(allocation_spy SYSTEM PRIVATE ${CUPTI_HEADERS} ${toolkit}/include)
    target_link_libraries(allocation_spy PRIVATE ${CUPTI})
  endif()
endif()
