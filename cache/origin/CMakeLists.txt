warmset_library(origin SANITIZE DEPS base pugixml)
