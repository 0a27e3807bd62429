if(CLD_WHEEL)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(hello hello/main.c)
target_link_libraries(hello PRIVATE cld_client)

pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
add_library(wordpiece STATIC search/tokenizer.c search/util.c)
target_link_libraries(wordpiece PUBLIC PkgConfig::UTF8PROC)

add_executable(search search/main.c search/corpus.c search/embedder.c search/team.c search/gpus.c)
target_link_libraries(search PRIVATE wordpiece cld_client cld_onnx Threads::Threads)

add_library(model_folder STATIC folder.c search/util.c)
target_include_directories(model_folder PUBLIC .)
target_link_libraries(model_folder PUBLIC PkgConfig::CJSON PkgConfig::UTF8PROC)

add_library(bpe STATIC generate/bpe.c generate/words.c)
target_link_libraries(bpe PUBLIC model_folder)

add_library(decoder STATIC generate/decoder.c)
target_link_libraries(decoder PUBLIC model_folder cld_client cld_onnx)

add_executable(generate generate/main.c)
target_link_libraries(generate PRIVATE bpe decoder)

pkg_check_modules(STB REQUIRED IMPORTED_TARGET stb)
add_executable(classify classify/main.c classify/preprocess.c)
target_link_libraries(classify PRIVATE model_folder cld_client cld_onnx PkgConfig::STB)

cld_add_folders()
