complete -c moon-bench -l baseline-moon -d 'The baseline toolchain [default: $MOON_HOME, or ~/.moon]' -r -f -a "(__fish_complete_directories)"
complete -c moon-bench -l patched-moon -d 'The patched toolchain [default: the baseline\'s]' -r -f -a "(__fish_complete_directories)"
complete -c moon-bench -l mooncakes-baseline -d 'The baseline\'s dependencies, in place of .mooncakes' -r -f -a "(__fish_complete_directories)"
complete -c moon-bench -l mooncakes-patched -d 'The patched dependencies' -r -f -a "(__fish_complete_directories)"
complete -c moon-bench -l workloads -d 'These packages of cmd/ [default: all but main]' -r
complete -c moon-bench -l backends -d 'These backends' -r -f -a "wasm\t''
wasm-gc\t''
js\t''
native\t''"
complete -c moon-bench -l node -d 'The Node to use' -r -f -a "(__fish_complete_command)"
complete -c moon-bench -l samples -d 'Time each command N times' -r
complete -c moon-bench -l warmups -d 'Run each command N times before that' -r
complete -c moon-bench -l timeout -d 'Kill a command that runs longer than this, such as 30s, and fail' -r
complete -c moon-bench -l max-increase -d 'Exit with 1 if a case is slower, and by more than PERCENT' -r
complete -c moon-bench -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c moon-bench -l wasm-gc-via-node -d 'Run wasm-gc under Node, instead of wasm-sample --no-profile'
complete -c moon-bench -l json -d 'Write JSON, as bench-pair does'
complete -c moon-bench -s h -l help -d 'Print help'
complete -c moon-bench -s V -l version -d 'Print version'
