#!/bin/bash
if echo 42 | cmp -s - /app/answer.txt; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
