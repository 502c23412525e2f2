#!/bin/bash
echo started
sleep 1
echo 42 > /app/answer.txt
