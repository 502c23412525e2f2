FROM python:3.11-slim-bookworm
WORKDIR /app
RUN echo 0 > answer.txt && echo draft > draft.txt
