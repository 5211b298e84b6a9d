# Credentials that can list and read the source. Changes apply to running pods too.
apiVersion: v1
kind: Secret
metadata:
  name: s3-reader
stringData:
  AWS_ACCESS_KEY_ID: your-key-id
  AWS_SECRET_ACCESS_KEY: your-secret-key
