FROM python:3.13-slim
WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir -c constraints.txt ".[all]" "strands-agents[anthropic,openai]"
COPY examples examples
USER nobody
ENTRYPOINT ["belay"]
