#!/bin/bash
mkdir out && echo 42 > out/sum.txt && ln -sf out/sum.txt answer.txt && rm draft.txt
