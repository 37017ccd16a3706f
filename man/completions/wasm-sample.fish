complete -c wasm-sample -l dir -d 'Let it read and write in DIR, which it sees as AS' -r -f -a "(__fish_complete_directories)"
complete -c wasm-sample -l env -d 'Give it this environment variable; without a value, ours' -r
complete -c wasm-sample -l invoke -d 'Call this export instead of _start, with ARGS as its parameters' -r
complete -c wasm-sample -l iterations -d 'Run it N times: _start in a fresh instance each time, --invoke in one' -r
complete -c wasm-sample -l duration -d 'Stop it after this long, such as 30s' -r
complete -c wasm-sample -l interval -d 'The time between samples, from 50us' -r
complete -c wasm-sample -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c wasm-sample -l no-profile -d 'Only run it, and say how long that took'
complete -c wasm-sample -l perf-map -d 'Write /tmp/perf-PID.map, so that perf can name the guest\'s functions'
complete -c wasm-sample -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c wasm-sample -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c wasm-sample -s h -l help -d 'Print help'
complete -c wasm-sample -s V -l version -d 'Print version'
