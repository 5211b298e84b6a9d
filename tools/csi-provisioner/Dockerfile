# Laid out like the upstream image, which the chart uses by default.
FROM scratch
COPY csi-provisioner /csi-provisioner
ENTRYPOINT ["/csi-provisioner"]
