complete -c wasm-alloc -l dir -d 'Let it read and write in DIR, which it sees as AS' -r -f -a "(__fish_complete_directories)"
complete -c wasm-alloc -l env -d 'Give it this environment variable; without a value, ours' -r
complete -c wasm-alloc -l invoke -d 'Call this export instead of _start, with ARGS as its parameters' -r
complete -c wasm-alloc -l iterations -d 'Run it N times: _start in a fresh instance each time, --invoke in one' -r
complete -c wasm-alloc -l duration -d 'Stop it after this long, such as 30s' -r
complete -c wasm-alloc -l timeline -d 'Write samples for each interval of TIME, such as 100ms, with a time label' -r
complete -c wasm-alloc -l alloc-fn -d 'This function allocates too; parameter N, from 0, is the size [default N: 0]' -r
complete -c wasm-alloc -l free-fn -d 'This function frees too; parameter N is the pointer' -r
complete -c wasm-alloc -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c wasm-alloc -l retained -d 'Also record what is still allocated at the end: inuse_objects and inuse_space'
complete -c wasm-alloc -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c wasm-alloc -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c wasm-alloc -s h -l help -d 'Print help'
complete -c wasm-alloc -s V -l version -d 'Print version'
