#!/bin/sh
# kubectl runs this, as kubectl_complete-warmset, to complete `kubectl warmset ...`.
exec kubectl-warmset __complete "$@"
