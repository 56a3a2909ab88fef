-- Run once, on an empty volume. Each server owns a database, and cannot open the other's.
-- A statement that fails would be logged, password and all.
SET log_min_error_statement = panic;

\set password `cat /run/secrets/postgres/mlflow`
CREATE ROLE mlflow LOGIN PASSWORD :'password';
CREATE DATABASE mlflow OWNER mlflow;

\set password `cat /run/secrets/postgres/airflow`
CREATE ROLE airflow LOGIN PASSWORD :'password';
CREATE DATABASE airflow OWNER airflow;

REVOKE CONNECT ON DATABASE mlflow, airflow FROM PUBLIC;
