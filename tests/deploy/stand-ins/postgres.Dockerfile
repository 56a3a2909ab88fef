# The public image's user, data path, stop signal and first start.
FROM stand-in
ENV PGDATA=/var/lib/postgresql/data PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
RUN rm -rf /usr/bin/python3* /usr/sbin/haproxy /var/lib/postgresql/* \
 && groupmod --non-unique --gid 999 postgres && usermod --non-unique --uid 999 postgres \
 && install -d -o postgres -g postgres "$PGDATA" /run/postgresql /docker-entrypoint-initdb.d
COPY postgres.sh /usr/local/bin/docker-entrypoint.sh
VOLUME /var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["/usr/local/bin/docker-entrypoint.sh"]
CMD ["postgres"]
