# NAME_fuzzer.c becomes the libFuzzer program NAME_fuzzer. run.sh builds and runs them.
add_custom_target(fuzzers)
function(add_fuzzer name room)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.c ${ARGN})
  target_link_libraries(${name}_fuzzer PRIVATE ${room})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

foreach(name onnx layer_list safetensors npy sample)
  add_fuzzer(${name} formats fuzz.c)
endforeach()
add_fuzzer(infer_body server inference.c)
add_fuzzer(infer_message server inference.c)
