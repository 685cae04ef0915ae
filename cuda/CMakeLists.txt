# Tilings, cost models and weight packing are plain C, so they are built and tested without nvcc.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.c)
add_library(cuda_host STATIC ${host_sources})
target_include_directories(cuda_host PUBLIC .)
target_link_libraries(cuda_host PUBLIC backend)

include(${PROJECT_SOURCE_DIR}/cmake/cuda_cards.cmake)
choose_cuda_cards(cards)
if(NOT cards)
  file(REMOVE ${PROJECT_BINARY_DIR}/libconvd_cuda.so) # or convd would load an outdated module
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF) # named per library below, as CMake 3.18 cannot spell sm_90a
enable_language(CXX CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O3")
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
string(APPEND CMAKE_CUDA_FLAGS " -Xfatbin=-compress-all"
       " -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers")
if(CONVD_WERROR)
  string(APPEND CMAKE_CUDA_FLAGS " -Werror=all-warnings -Xcompiler=-Werror")
endif()

file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS *.cu)
set(hopper_sources ${portable_sources})
list(FILTER hopper_sources INCLUDE REGEX "/conv/hopper/")
list(REMOVE_ITEM portable_sources ${hopper_sources})

add_library(convd_cuda MODULE ${portable_sources})
cuda_gencode_options(gencode_options ${cards})
target_compile_options(convd_cuda PRIVATE ${gencode_options})
if(90 IN_LIST cards)
  add_library(cuda_hopper OBJECT ${hopper_sources})
  target_compile_options(cuda_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(cuda_hopper PRIVATE cuda_host)
  target_link_libraries(convd_cuda PRIVATE cuda_hopper)
endif()
add_compile_definitions(CVD_CUDA_HOPPER=$<TARGET_EXISTS:cuda_hopper>)
target_link_libraries(convd_cuda PRIVATE cuda_host)
# A missing symbol would otherwise show only when a machine with a GPU loads the module.
target_link_options(convd_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
if(CONVD_SANITIZE)
  target_link_options(convd_cuda PRIVATE -fsanitize=${CONVD_SANITIZE}) # for its C code
endif()
# So that the toolkit's libraries are found even where the loader has not been told of them.
get_filename_component(toolkit ${CMAKE_CUDA_COMPILER} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
set_target_properties(convd_cuda PROPERTIES BUILD_RPATH "${toolkit}/lib64;${toolkit}/lib")
