# The timed part of `./dev bench`. It links nothing of ours, so it reads like any other program.
add_executable(bench_reader reader.cc)
target_link_libraries(bench_reader PRIVATE Threads::Threads)

# The benchmark's origin, which takes little CPU from the programs being measured.
add_executable(bench_origin origin/bucket.cc origin/connection.cc origin/main.cc)
target_link_libraries(bench_origin PRIVATE config)

# The simulated nodes of `./dev bench controller`.
add_executable(bench_nodes nodes.cc)
target_link_libraries(bench_nodes PRIVATE config csi_common cluster_proto)

# `./dev bench eviction`.
add_executable(bench_eviction eviction.cc)
target_link_libraries(bench_eviction PRIVATE config store)
