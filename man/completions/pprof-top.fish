complete -c pprof-top -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c pprof-top -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-top -s n -l rows -d 'Show N rows; 0 is all [default: 20, or all with --json and --tsv]' -r
complete -c pprof-top -l sort -d 'Order by a function\'s own value, or by that with its callees\'' -r -f -a "flat\t''
cum\t''"
complete -c pprof-top -l by -d 'What a row is: function, line, file, mapping or label:KEY' -r
complete -c pprof-top -l mem-pattern -d 'Count the functions that match as memory management, instead of the known allocators' -r
complete -c pprof-top -l live -d 'Redraw as a running pipeline feeds it'
complete -c pprof-top -l json -d 'Write JSON, with raw integers'
complete -c pprof-top -l tsv -d 'Write tab-separated values, with raw integers'
complete -c pprof-top -l markdown -d 'Write a Markdown table'
complete -c pprof-top -s h -l help -d 'Print help'
complete -c pprof-top -s V -l version -d 'Print version'
