complete -c v8-record -l interval -d 'The time between samples' -r
complete -c v8-record -l sample-bytes -d 'With --alloc, count one allocation for every SIZE bytes on average, and scale up' -r
complete -c v8-record -l heap-snapshot -d 'Also write a heap snapshot at the end, for heapsnap-stats' -r -F
complete -c v8-record -l duration -d 'Stop it after this long, such as 30s' -r
complete -c v8-record -l node -d 'The Node to use' -r -f -a "(__fish_complete_command)"
complete -c v8-record -l node-arg -d 'Give Node this flag; repeat for more' -r
complete -c v8-record -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c v8-record -l lines -d 'Share each function\'s own time among its lines, for pprof-list'
complete -c v8-record -l alloc -d 'Sample allocations instead of CPU time, those of collected objects too'
complete -c v8-record -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c v8-record -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c v8-record -s h -l help -d 'Print help'
complete -c v8-record -s V -l version -d 'Print version'
