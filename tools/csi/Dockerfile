# Laid out like the upstream images, which the chart uses by default.
FROM scratch AS csi-provisioner
COPY csi-provisioner /
ENTRYPOINT ["/csi-provisioner"]

FROM scratch AS csi-resizer
COPY csi-resizer /
ENTRYPOINT ["/csi-resizer"]
