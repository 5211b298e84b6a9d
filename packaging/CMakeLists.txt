install(TARGETS warmset)
