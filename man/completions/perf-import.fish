complete -c perf-import -l event -d 'Give this event a column even if it comes late; repeat for more. The first is the default' -r
complete -c perf-import -l threads -d 'Parse on this many threads [default: one a core, up to 4]' -r
complete -c perf-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c perf-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c perf-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c perf-import -s h -l help -d 'Print help'
complete -c perf-import -s V -l version -d 'Print version'
