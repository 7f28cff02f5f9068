// Asks a question in JSON and prints its answer, which comes in Avro. In this folder:
//
//	go run . ../../schemas/turnlog/schemas/v1 CONVERSATION TEXT [AGENT]
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: ask SCHEMAS CONVERSATION TEXT [AGENT]")
	}
	kafka := cmp.Or(os.Getenv("TURNLOG_KAFKA"), "127.0.0.1:19092")
	prefix := cmp.Or(os.Getenv("TURNLOG_PREFIX"), "turnlog")
	conversation, text, agent, id := os.Args[2], os.Args[3], append(os.Args, "search")[4], rand.Text()
	codec := must(goavro.NewCodec(string(must(os.ReadFile(filepath.Join(os.Args[1], "QuestionAnswered.avsc"))))))

	client := must(kgo.NewClient(
		kgo.SeedBrokers(strings.Split(kafka, ",")...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeTopics(prefix+".answers"),
		// From a little before now, so that a quick answer is not missed.
		kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(time.Now().Add(-time.Minute).UnixMilli())),
	))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	question := must(json.Marshal(map[string]string{
		"type": "question", "conversation_id": conversation, "event_id": id, "text": text, "agent": agent,
	}))
	must(client.ProduceSync(ctx, &kgo.Record{Topic: prefix + ".inbox", Key: []byte(conversation), Value: question}).First())

	for ctx.Err() == nil {
		for _, outcome := range client.PollFetches(ctx).Records() {
			if header(outcome, "question_id") != id {
				continue
			}
			if status := header(outcome, "status"); status != "answered" {
				log.Fatalf("the question's status is %s", status)
			}
			// Past the marker and the fingerprint, which goavro computes differently from the Avro specification.
			answer, _, err := codec.NativeFromBinary(outcome.Value[10:])
			fmt.Println(must(answer, err).(map[string]any)["text"])
			return
		}
	}
	log.Fatalf("no outcome came; is the question in %s.rejected?", prefix)
}

func header(record *kgo.Record, name string) string {
	for _, each := range record.Headers {
		if each.Key == name {
			return string(each.Value)
		}
	}
	return ""
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
