# Like the public image, it has no compiled standard library, no libpq and no HTTP client.
FROM stand-in
RUN rm -rf /usr/lib/python3.11/EXTERNALLY-MANAGED /usr/lib/*/libpq.* /usr/lib/postgresql /usr/sbin/haproxy \
 && find /usr/lib/python3.11 -name '*.pyc' -delete \
 && ln -s /usr/bin/python3 /usr/local/bin/python \
 && printf '[global]\nno-index = true\nfind-links = /wheels\n' > /etc/pip.conf \
 && mkdir /etc/uv && printf 'no-index = true\nfind-links = ["/wheels"]\n' > /etc/uv/uv.toml
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
CMD ["python3"]
