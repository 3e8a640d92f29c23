# Stands in for the image that holds a pod's namespaces.
FROM tidegate-test/debian
CMD ["sleep", "infinity"]
