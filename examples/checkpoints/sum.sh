#!/bin/sh
step=0 sum=0
[ -e state ] && read -r step sum <state
step=$((step + 1))
sum=$((sum + step * step))
echo "step $step: $sum"
[ "$step" -eq 3 ] && exit 0
echo "$step $sum" >state
exit 85
