# Writes the .cl files below FOLDER to OUTPUT, as the table that kernels/files.h declares.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.cl)
set(rows "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND rows "    {\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${OUTPUT}
     "#include \"kernels/files.h\"\nconst struct kernel_file kernel_files[] = {\n${rows}    {0}};\n")
