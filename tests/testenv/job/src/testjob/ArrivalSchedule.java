package testjob;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/** How many records have arrived by now. It depends on the clock alone, so it survives restarts. */
final class ArrivalSchedule implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final long REREAD_MILLIS = 100;

    /** A rate in records per second, which holds from a time until the next step. */
    private record Step(long fromMillis, long rate) implements Serializable {
        static Step parse(String text, String separator, long millisPerUnit) {
            String[] pair = text.split(separator);
            if (pair.length != 2) {
                throw new IllegalArgumentException("not a time and a rate: " + text);
            }
            return new Step(Long.parseLong(pair[0]) * millisPerUnit, Long.parseLong(pair[1]));
        }
    }

    private final long startMillis = System.currentTimeMillis();
    private final Step[] schedule;
    private final long periodMillis;
    private final String rateFile;

    private transient List<Step> changes;
    private transient long readAtMillis;

    ArrivalSchedule(String schedule, int periodSeconds, String rateFile) {
        this.schedule = Stream.of(schedule.split(","))
                .map(step -> Step.parse(step, ":", 1000))
                .toArray(Step[]::new);
        this.periodMillis = periodSeconds * 1000L;
        this.rateFile = rateFile;
    }

    synchronized long countRecords() {
        long now = System.currentTimeMillis();
        if (now - readAtMillis >= REREAD_MILLIS) {
            changes = readChanges();
            readAtMillis = now;
        }
        long scheduledUntil = changes.isEmpty() ? now : Math.min(now, changes.get(0).fromMillis());
        return (long) (countScheduled(scheduledUntil - startMillis) + integrate(changes, now));
    }

    private double countScheduled(long elapsedMillis) {
        List<Step> steps = List.of(schedule);
        if (periodMillis == 0) {
            return integrate(steps, elapsedMillis);
        }
        long periods = elapsedMillis / periodMillis;
        return periods * integrate(steps, periodMillis) + integrate(steps, elapsedMillis % periodMillis);
    }

    private static double integrate(List<Step> steps, long untilMillis) {
        double records = 0;
        long end = untilMillis;
        for (int i = steps.size() - 1; i >= 0; i--) {
            Step step = steps.get(i);
            if (step.fromMillis() < end) {
                records += (end - step.fromMillis()) * step.rate() / 1000.0;
                end = step.fromMillis();
            }
        }
        return records;
    }

    private List<Step> readChanges() {
        if (rateFile.isEmpty()) {
            return List.of();
        }
        try {
            String text = Files.readString(Path.of(rateFile));
            // A last line without its newline is still being written.
            return text.substring(0, text.lastIndexOf('\n') + 1).lines()
                    .map(line -> Step.parse(line, " ", 1))
                    .map(step -> new Step(Math.max(step.fromMillis(), startMillis), step.rate()))
                    .toList();
        } catch (NoSuchFileException notCreatedYet) {
            return List.of();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
