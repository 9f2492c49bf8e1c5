#!/bin/bash
# A first session by an ordinary user, in the folder that holds this script, gpufs and basic.cu.
set -eux
HOME=$(dirname "$0")
unset XDG_CACHE_HOME XDG_CONFIG_HOME
ulimit -l 64
cd
mkdir gpu
./gpufs mount gpu -o "devices=$DEVICE"
trap 'cd; ./gpufs umount gpu' EXIT
head -c 50M /dev/urandom >big.bin

mkdir "gpu/$DEVICE/demo"
cd "gpu/$DEVICE/demo"
dd if=~/big.bin of=big bs=1M
cmp big ~/big.bin
echo 'alloc img u8 1001x750' >.ctl
cp ~/basic.cu .
echo 'run basic.cu:invert over=img img pitch:img width:img height:img' >.ctl
head -c 750750 /dev/zero | tr '\0' '\377' | cmp - img
echo 'alloc host u8 4000000 memory=pinned' >.ctl
echo 'copy big host size=4000000' >.ctl
cmp -n 4000000 host ~/big.bin
