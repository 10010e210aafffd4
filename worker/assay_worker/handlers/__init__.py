"""One module a kind of job. Each has `handle(request, inputs, context)`, and runs in the child process."""
