"""`woodlot ui`: a Prefect server and a worker on loopback, each in a child process."""
