complete -c pprof-symbolize -l binary -d 'Use FILE for the object with its build id or name, or else for a program with no build id' -r -F
complete -c pprof-symbolize -l symfs -d 'Look for objects and debug files under DIR first' -r -f -a "(__fish_complete_directories)"
complete -c pprof-symbolize -l source-map -d 'Use the source map FILE for the script or module that it is named after, or for SCRIPT' -r -F
complete -c pprof-symbolize -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-symbolize -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c pprof-symbolize -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c pprof-symbolize -s h -l help -d 'Print help'
complete -c pprof-symbolize -s V -l version -d 'Print version'
