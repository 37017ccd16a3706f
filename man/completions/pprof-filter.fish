complete -c pprof-filter -l focus -d 'Keep the samples that have a matching frame' -r
complete -c pprof-filter -l ignore -d 'Drop the samples that have a matching frame' -r
complete -c pprof-filter -l hide -d 'Remove matching frames; their own cost goes to their callers' -r
complete -c pprof-filter -l show -d 'Remove the frames that do not match' -r
complete -c pprof-filter -l show-from -d 'Cut the callers above the outermost match, and drop the samples that have none' -r
complete -c pprof-filter -l prune-from -d 'Cut the callees below the innermost match' -r
complete -c pprof-filter -l tag-focus -d 'Keep the samples with a matching label: KEY=REGEX, or KEY=MIN:MAX for a number' -r
complete -c pprof-filter -l tag-ignore -d 'Drop the samples with a matching label' -r
complete -c pprof-filter -l tag-show -d 'Remove the labels whose key does not match' -r
complete -c pprof-filter -l tag-hide -d 'Remove the labels whose key matches' -r
complete -c pprof-filter -l tag-root -d 'Add this label\'s value as a root frame; with several, the first is outermost' -r
complete -c pprof-filter -l tag-leaf -d 'Add this label\'s value as a leaf frame' -r
complete -c pprof-filter -l rename -d 'Replace each match in a function\'s name; $1 or ${1} is a group' -r
complete -c pprof-filter -l sample-type -d 'Keep only these columns, in this order; repeat it, or use commas' -r
complete -c pprof-filter -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-filter -l collapse-recursion -d 'Make one frame of a function that calls itself'
complete -c pprof-filter -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c pprof-filter -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c pprof-filter -s h -l help -d 'Print help'
complete -c pprof-filter -s V -l version -d 'Print version'
