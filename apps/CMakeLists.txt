add_subdirectory(accel)

if(ACCEL_RUNTIME)
  add_subdirectory(accel-check)
  add_subdirectory(accel-store)
  add_subdirectory(finetune)
  add_subdirectory(train)
endif()
