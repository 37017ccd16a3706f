complete -c wasm-calls -l dir -d 'Let it read and write in DIR, which it sees as AS' -r -f -a "(__fish_complete_directories)"
complete -c wasm-calls -l env -d 'Give it this environment variable; without a value, ours' -r
complete -c wasm-calls -l invoke -d 'Call this export instead of _start, with ARGS as its parameters' -r
complete -c wasm-calls -l iterations -d 'Run it N times: _start in a fresh instance each time, --invoke in one' -r
complete -c wasm-calls -l duration -d 'Stop it after this long, such as 30s' -r
complete -c wasm-calls -l only -d 'Record only the functions that match, with the length of each call for span-stats' -r
complete -c wasm-calls -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c wasm-calls -l count-only -d 'Read no clock'
complete -c wasm-calls -l spans -d 'Record the spans that the program marks itself, instead of its functions'
complete -c wasm-calls -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c wasm-calls -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c wasm-calls -s h -l help -d 'Print help'
complete -c wasm-calls -s V -l version -d 'Print version'
