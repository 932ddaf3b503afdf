# Runs a harness, and is the only thing that it can reach: an HTTP server on the sandbox's own loopback.
# It passes one request at a time to stdout, and takes the answer from stdin. Each message follows its length.
# It uses no module, so that a bare perl program is enough.
my ($command, $max_bytes, $log) = @ARGV;
my ($MAX_CONNECTIONS, $MAX_LOG_BYTES, $KEPT_LOG_BYTES) = (16, 1 << 22, 1 << 14);
$| = 1;

socket(my $server, 2, 1, 0) or die "no socket: $!\n";
bind($server, pack("S n C4 x8", 2, 0, 127, 0, 0, 1)) && listen($server, 128) or die "no loopback: $!\n";
my $address = "http://127.0.0.1:" . unpack("x2 n", getsockname($server));
@ENV{qw(OPENAI_BASE_URL ANTHROPIC_BASE_URL)} = ("$address/v1", $address);
$ENV{$_} &&= "$ENV{$_},127.0.0.1" for qw(no_proxy NO_PROXY);
$ENV{no_proxy} ||= $ENV{NO_PROXY} || "127.0.0.1" if $ENV{http_proxy} || $ENV{HTTP_PROXY};

my $harness = fork // die "cannot start the harness: $!\n";
if (!$harness) {
    setpgrp;
    @SIG{qw(INT QUIT)} = ("DEFAULT") x 2;
    open STDIN, "<", "/dev/null";
    open STDOUT, ">&", \*STDERR;
    exec "bash", "-c", $command or die "cannot start the harness: $!\n";
}
sub stop { kill "KILL", -$harness, $harness; waitpid $harness, 0; exit }
@SIG{qw(TERM PIPE CHLD)} = (\&stop, "IGNORE", sub { });    # the last one only ends a wait

sub tell_host { print length($_[0]), "\n", $_[0] }

sub ask_host {
    tell_host(@_);
    my $size = <STDIN> // stop();
    read STDIN, my $answer, $size;
    return $answer;
}

# The message for the host, or nothing while a part of the request is still to come.
sub whole_request {
    my $end = index $_[0], "\r\n\r\n";
    return if $end < 0;
    my ($head, $at, $body) = (substr($_[0], 0, $end), $end + 4, "");
    if ($head =~ /^transfer-encoding:.*chunked/im) {
        return unless substr($_[0], -7) eq "\r\n0\r\n\r\n";
        while (substr($_[0], $at, 100) =~ /^([0-9a-f]{1,8})[^\r]*\r\n/i && hex $1) {
            $body .= substr $_[0], $at + $+[0], hex $1;
            $at += $+[0] + hex($1) + 2;
        }
    } elsif ($head =~ /^content-length: *(\d+)/im) {
        return if length($_[0]) < $at + $1;
        $body = substr $_[0], $at, $1;
    }
    return "request\n$head\r\n\r\n$body";
}

sub trim_log {
    return unless -s $log > $MAX_LOG_BYTES && open my $file, "+<", $log;
    seek $file, -$KEPT_LOG_BYTES, 2;
    read $file, my $tail, $KEPT_LOG_BYTES;
    truncate $file, 0;
    print STDERR $tail;
}

my %clients;
until (waitpid($harness, 1) > 0) {
    trim_log();
    my $watched = "";
    vec($watched, $_, 1) = 1 for 0, keys %clients, keys %clients < $MAX_CONNECTIONS ? fileno $server : ();
    select($watched, undef, undef, 0.5) > 0 or next;
    stop() if vec $watched, 0, 1;    # the host says nothing unasked, so it has gone
    for my $number (grep { vec $watched, $_, 1 } keys %clients) {
        my $client = $clients{$number};
        if (sysread $client->{socket}, my $data, 1 << 20) {
            $client->{data} .= $data;
            my $too_large = length $client->{data} > $max_bytes;
            my $message = $client->{refused} ? "" : $too_large ? "too-large\n" : whole_request($client->{data});
            send $client->{socket}, ask_host($message), 0 if $message;
            # The rest of a large request is read and dropped, or its sender would never see the answer.
            @$client{qw(data refused)} = ("", 1) if $too_large;
            next if $too_large || !$message;
        }
        delete $clients{$number};
    }
    if (vec($watched, fileno $server, 1) && accept my $socket, $server) {
        $clients{fileno $socket} = { socket => $socket };
    }
}
$SIG{TERM} = "DEFAULT";    # what a finished harness has left running is the agent's work
tell_host("ended\n" . ($? & 127 ? 128 + ($? & 127) : $? >> 8));
