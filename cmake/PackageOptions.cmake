# Run by CPack before it stages the files: what takes asking Open MPI.

execute_process(COMMAND ${CPACK_IBRING_OMPI_INFO} --path pkglibdir --parsable
                OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "path:pkglibdir:" "" CPACK_IBRING_COMPONENTS "${answer}")

# That directory and those above it are not the RPM's to own.
set(directory ${CPACK_IBRING_COMPONENTS})
while(NOT directory STREQUAL "/")
  list(APPEND CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION ${directory})
  cmake_path(GET directory PARENT_PATH directory)
endwhile()
