# The configuration of gpuwhy's hub. Remove a # to change a setting, and then:
#
#   sudo systemctl reload gpuwhy-hub
#
# docs/configuration.md has the details, and also `notify`, `operators`, `history` and `recordings`.
# The user gpuwhy-hub must be able to read each file that is named here.

# Where to serve /metrics, the API and the page. ":19474" is every interface.
#listen: 127.0.0.1:19474

# TLS and basic authentication: a file in the Prometheus exporter-toolkit's format.
#web_config_file: null

# Where people open the page, for links in alerts and notifications: https://hub.example.org:19474
#external_url: null

prometheus:
  # The one that scrapes the agents. Beside it go any of the three settings under `agents`.
  url: "http://127.0.0.1:9090"

#agents:
  # With a password or a certificate, the hub gets stacks too.
  # Such as {username: hub, password_file: /etc/gpuwhy/hub.password}.
  #basic_auth: {}
  #authorization: {}
  # Any of ca_file, cert_file, key_file, server_name and insecure_skip_verify.
  #tls_config: {}

# Keep it the same as the agents', since the hub judges in their place.
#diagnosis: {}
