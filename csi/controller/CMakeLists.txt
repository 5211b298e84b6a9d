# Each directory may include only from those before it. controller.cc connects them, and comes last.
foreach(directory provision placement webhook nodes)
  add_subdirectory(${directory})
endforeach()

warmset_library(csi_controller
  DEPS controller_provision controller_placement controller_webhook controller_nodes)
