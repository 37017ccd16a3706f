complete -c folded-import -l type -d 'What the counts are of' -r
complete -c folded-import -l unit -d 'Their unit, such as nanoseconds or bytes' -r
complete -c folded-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c folded-import -l off-cpu -d 'The counts are time spent blocked: --type delay --unit microseconds'
complete -c folded-import -l diff -d 'Each line has two counts, before and after; write a diff'
complete -c folded-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c folded-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c folded-import -s h -l help -d 'Print help'
complete -c folded-import -s V -l version -d 'Print version'
