complete -c pprof-diff -l base -d 'Several runs to compare against, so that reports can tell a change from noise' -r -F
complete -c pprof-diff -l new -d 'The runs to compare' -r -F
complete -c pprof-diff -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-diff -l normalize -d 'Scale the new profile to the base\'s total, to compare shares instead of amounts'
complete -c pprof-diff -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c pprof-diff -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c pprof-diff -s h -l help -d 'Print help'
complete -c pprof-diff -s V -l version -d 'Print version'
