cmake_minimum_required(VERSION 3.18)
project(convd C)

option(CONVD_CUDA "Build the CUDA module if there is a card to build it for, and nvcc" ON)
set(CONVD_CUDA_CARDS auto CACHE STRING
    "GPUs to build for: auto (this machine's), all, or compute capabilities such as 80;90")
option(CONVD_TESTS "Build the unit tests" OFF)
option(CONVD_WERROR "Treat warnings as errors" OFF)
set(CONVD_SANITIZE "" CACHE STRING "Sanitizers for the C code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1") # assertions stay on
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_OPTIMIZE_DEPENDENCIES ON) # a static library need not wait for those that it links

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
endif()
# nvcc preprocesses for one card only, so ccache would miss an edit to another card's branch. Depend
# mode hashes the sources instead. It needs the dependency files that CMake asks for from 3.20 on.
if(CCACHE AND NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.20)
  set(CMAKE_CUDA_COMPILER_LAUNCHER env CCACHE_DEPEND=1 ${CCACHE})
endif()

add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
string(APPEND CMAKE_C_FLAGS " -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wvla"
       " -Wstrict-prototypes -Wmissing-prototypes")
if(CONVD_WERROR)
  string(APPEND CMAKE_C_FLAGS " -Werror")
endif()
if(CONVD_SANITIZE)
  string(APPEND CMAKE_C_FLAGS
         " -fsanitize=${CONVD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer")
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1") # the instrumented code takes twice as long to compile at -O2
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET libnghttp2 gnutls)
pkg_check_modules(IMAGES REQUIRED IMPORTED_TARGET libjpeg libpng)
pkg_check_modules(MHD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

# ONNX files are parsed by generated code, and gRPC's replies follow generated descriptors. The
# headers count as system ones, which linters pass over.
find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name onnx inference)
  add_custom_command(OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${generated} ${name}.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/proto DEPENDS proto/${name}.proto)
  add_library(${name}_messages STATIC ${generated}/${name}.pb-c.c)
  target_compile_options(${name}_messages PRIVATE -w)
  target_include_directories(${name}_messages SYSTEM PUBLIC ${generated})
  target_link_libraries(${name}_messages PUBLIC PkgConfig::PROTOBUF_C)
endforeach()

include(cmake/embed.cmake)
file(GLOB page_files src/server/http/page/page.*)
embed_files(${generated}/page_files.h ${page_files})
# gRPC's reflection hands out the compiled form of these files.
set(served_protos proto/inference.proto proto/health.proto)
execute_process(COMMAND ${PROTOC_C} -Iproto --descriptor_set_out=${generated}/descriptors.bin
                        ${served_protos} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
embed_files(${generated}/descriptors.h ${generated}/descriptors.bin)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${served_protos})

# One static library per folder of src/, linked to the folders and libraries that it may use.
function(add_room name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(FILTER sources EXCLUDE REGEX "/simd/avx[^/]*$")
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_room(base m Threads::Threads PkgConfig::CJSON)
add_room(graph base)
add_room(formats graph onnx_messages PkgConfig::IMAGES PkgConfig::ZLIB)
# The rows of the ONNX operator tables leave out their last columns where those are 0.
target_compile_options(formats PRIVATE -Wno-missing-field-initializers)
add_room(backend graph ${CMAKE_DL_LIBS})
add_room(cpu backend)
add_room(planner backend)
add_room(tune planner PkgConfig::SQLITE)
add_room(engine tune)
add_room(tasks graph)
add_room(server engine formats tasks inference_messages
         PkgConfig::GRPC PkgConfig::MHD PkgConfig::UV PkgConfig::ZLIB)
add_room(calibrate engine)
add_room(cli server calibrate formats cpu cuda_host)

# One file of kernels per instruction set; the program chooses among them when it starts. Sanitizers
# cannot see masked accesses, so they watch the portable build of the same source instead.
set_source_files_properties(src/cpu/simd/portable.c PROPERTIES
  COMPILE_FLAGS "-ffp-contract=fast -fno-sanitize=undefined -fno-sanitize-address-use-after-scope")
set_source_files_properties(src/cpu/simd/avx2.c PROPERTIES
  COMPILE_FLAGS "-ffp-contract=fast -O2 -g1 -fno-sanitize=all -mavx2 -mfma")
set_source_files_properties(src/cpu/simd/avx512.c PROPERTIES
  COMPILE_FLAGS "-ffp-contract=fast -O2 -g1 -fno-sanitize=all -mavx512f -mfma")

add_executable(convd src/cli/main.c)
target_link_libraries(convd PRIVATE cli)

add_subdirectory(cuda)
include(cmake/install.cmake)
if(CONVD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
