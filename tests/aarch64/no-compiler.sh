#!/bin/sh
# Stands in for the C compiler and the archiver in a build that is only checked. It makes empty files.
previous=
for argument; do
    case $previous:$argument in -o:* | *:*.a) : >"$argument" ;; esac
    previous=$argument
done
