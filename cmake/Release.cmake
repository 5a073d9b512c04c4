# Defines IBRING_RELEASE, such as "0.2.0 (commit 1a2b3c4d5e)": what every --version prints.

set(commit "$Format:%H$") # `git archive` fills this in.
if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
  # The build may run as another user than the checkout's owner, as under sudo.
  set(git git -c safe.directory=${PROJECT_SOURCE_DIR} -C ${PROJECT_SOURCE_DIR})
  execute_process(COMMAND ${git} rev-parse HEAD OUTPUT_VARIABLE commit ERROR_QUIET)
  # Git appends to this file whenever HEAD moves.
  execute_process(COMMAND ${git} rev-parse --git-path logs/HEAD
    OUTPUT_VARIABLE head_log OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  cmake_path(ABSOLUTE_PATH head_log BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(EXISTS ${head_log} AND NOT IS_DIRECTORY ${head_log})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${head_log})
  endif()
endif()

if(commit MATCHES "^[0-9a-f]")
  string(SUBSTRING ${commit} 0 10 commit)
else()
  set(commit unknown)
endif()
set(IBRING_RELEASE "${PROJECT_VERSION} (commit ${commit})")
