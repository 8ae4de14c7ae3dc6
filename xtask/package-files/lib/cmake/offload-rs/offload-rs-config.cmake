# offload-rs::runtime     turns OpenMP on, and links against this libomptarget
# offload-rs::offload     the command
# offload-rs_LIBRARY_DIR  the folder of the runtime and its plugins

get_filename_component(offload-rs_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)

if(NOT TARGET offload-rs::runtime)
  add_library(offload-rs::runtime SHARED IMPORTED)
  # The compiler adds -lomptarget itself, and the link directory makes that find ours too.
  set_target_properties(offload-rs::runtime PROPERTIES
    IMPORTED_LOCATION "${offload-rs_LIBRARY_DIR}/libomptarget.so"
    INTERFACE_COMPILE_OPTIONS -fopenmp
    INTERFACE_LINK_OPTIONS -fopenmp
    INTERFACE_LINK_DIRECTORIES "${offload-rs_LIBRARY_DIR}")

  add_executable(offload-rs::offload IMPORTED)
  set_target_properties(offload-rs::offload PROPERTIES
    IMPORTED_LOCATION "${offload-rs_LIBRARY_DIR}/../bin/offload")
endif()
