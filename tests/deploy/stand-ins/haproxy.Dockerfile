# The public image's user, config path, flags and stop signal.
FROM stand-in
RUN rm -rf /usr/bin/python3* /usr/lib/postgresql && mkdir -p /usr/local/etc/haproxy \
 && groupmod --gid 99 haproxy && usermod --uid 99 haproxy
USER haproxy
WORKDIR /var/lib/haproxy
STOPSIGNAL SIGUSR1
CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]
