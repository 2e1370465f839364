"""Each way in and out, beside a plain script on the same client library. Every other module here lists its `CASES`."""
