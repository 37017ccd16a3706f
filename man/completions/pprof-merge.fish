complete -c pprof-merge -l files-from -d 'Also read the files that LIST names, one a line; - is standard input' -r -F
complete -c pprof-merge -l threads -d 'Read on this many threads, each with a sum of its own [default: one a core, up to 2]' -r
complete -c pprof-merge -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-merge -l union -d 'Keep every sample type, not only those that all inputs have'
complete -c pprof-merge -l skip-bad -d 'Leave out an input that cannot be read, with a warning, instead of failing'
complete -c pprof-merge -l no-labels -d 'Drop labels such as pid, which keep equal stacks apart'
complete -c pprof-merge -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c pprof-merge -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c pprof-merge -s h -l help -d 'Print help'
complete -c pprof-merge -s V -l version -d 'Print version'
