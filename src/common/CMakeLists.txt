file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ibring_common STATIC ${sources})
target_include_directories(ibring_common PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(ibring_common PUBLIC IBRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(ibring_common PUBLIC fmt::fmt Threads::Threads)

# The device table's defaults are compiled in, so the plugin needs no file at run time.
set(device_table ${PROJECT_SOURCE_DIR}/config/devices.ini)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_table})
file(READ ${device_table} devices)
file(CONFIGURE OUTPUT devices.ini.inc CONTENT "R\"ini(@devices@)ini\"\n" @ONLY)
target_include_directories(ibring_common PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
