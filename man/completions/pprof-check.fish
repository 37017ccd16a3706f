complete -c pprof-check -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c pprof-check -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-check -l max-total -d 'The most that the total may be, such as 50MB, 2s or 1000' -r
complete -c pprof-check -l max -d 'The most that the functions which match may cost with their callees: an amount, or 10%' -r
complete -c pprof-check -l max-increase -d 'In a diff, the most that the total and any function of weight may grow' -r
complete -c pprof-check -l min-percent -d 'A function has weight when its own cost is this much of either side' -r
complete -c pprof-check -l allow-failed -d 'Check a profile whose program failed or was interrupted, or a diff with an empty run'
complete -c pprof-check -l json -d 'Write JSON, with raw numbers'
complete -c pprof-check -l markdown -d 'Write a Markdown table, for a pull request'
complete -c pprof-check -s h -l help -d 'Print help'
complete -c pprof-check -s V -l version -d 'Print version'
